"""Small-object detection for drone imagery, as a plug-in for Ultralytics YOLO.

`rafpn.pth` imports this module at every Python start, so it loads nothing but the import hook.
"""

from rafpn.plugin import activate

__version__ = "0.2.3"

activate()
