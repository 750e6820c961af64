"""A net written out for ONNX, safetensors or PyTorch. `run/importing/` is the way back in."""
