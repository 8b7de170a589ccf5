"""Running a detector over frames of any size: scaling, tiling, merging, video and tracking."""
