"""`tfpalm serve`: several doors on one gallery, with an admin page, an HTTP API and MQTT."""
