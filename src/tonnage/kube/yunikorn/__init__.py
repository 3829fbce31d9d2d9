"""YuniKorn's queues.yaml: its syntax, its validation, and the ConfigMaps that hold it."""
