"""A package, so that its tests share one server, which stops after the last of them."""
