"""The one answer to "may this pod go there", for real nodes, nodes in flight and nodes not yet bought."""
