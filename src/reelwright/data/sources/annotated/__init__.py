"""Reads videos with object masks in image files: DAVIS, YouTube-VOS, and folders of masks beside videos."""
