"""Several nodes as one service: who owns each meter, and who stands in when its owner is away."""
