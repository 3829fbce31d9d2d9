"""The life of a NodeClaim, from its launch to the deletion of its VM."""
