"""Provides pretrained backbones and the layers that networks share, and loads weights into them."""
