"""Which work may have room, and in what order. Only admitted work is placed or bought for."""
