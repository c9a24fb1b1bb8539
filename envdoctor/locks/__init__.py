"""Lock files and manifests, each read as one thing: names, versions or ranges, indexes, and the lines that say so."""
