"""The paper's claims, each tested by a few overlays on the product's own trainer."""
