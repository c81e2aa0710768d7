"""The local network that the transfer and the surrogates share."""
