"""The Azure adapter: VM sizes, prices and quota, and the nodes that are made of them."""
