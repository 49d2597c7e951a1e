"""What differs per engine: installation, command line and wire format."""
