"""What Tonnage serves over HTTP: the dashboard, metrics, YuniKorn's REST API and the admission webhook."""
