"""Video object segmentation: a mask for each object in every frame."""
