"""`repair=True`: moves and reorders what keeps breaking a prefix.

Repairs work on outlines, and their edits hold only places in the request at hand. So every word
that is sent comes from that request, and the state holds no text.
"""

from warmfront.rewrite.repair.stage import Repairs

__all__ = ["Repairs"]
