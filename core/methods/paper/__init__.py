"""The five methods of the CONSENSE paper."""
