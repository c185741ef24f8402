"""One server under concurrent clients."""
