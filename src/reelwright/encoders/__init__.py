"""Pretrained backbones, the layers that networks share, and loading weights into them."""
