"""Weights to and from torchvision, ONNX, safetensors and PyTorch."""
