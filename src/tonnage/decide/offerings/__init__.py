"""What can be bought, at what price, under which limits."""
