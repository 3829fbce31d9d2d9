"""The Azure adapter: VM sizes, prices and quota."""
