"""Topics with history: the hub, its subscribers, and the stores behind it."""
