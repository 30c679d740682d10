"""What the curve leaves over: its size, its correlation, and detail that it holds."""
