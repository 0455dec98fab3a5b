"""What the nodes do in a round: step, compress and mix."""
