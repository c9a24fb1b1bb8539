"""All of the core that a built-in pack may import, by topic, so that a pack loads only what it uses.

It is internal. What a plugin may rely on is in `envdoctor.__all__`.
"""
