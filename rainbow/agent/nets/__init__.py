"""The layers and torsos that a network is made of."""
