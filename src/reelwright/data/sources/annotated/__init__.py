"""Reads videos with object masks in image files, as in DAVIS and YouTube-VOS, or in COCO and CVAT exports."""
