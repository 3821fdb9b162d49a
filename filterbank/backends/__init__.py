"""What the operations' back ends share: autograd's modes, the choice among them, and each device's runtime."""
