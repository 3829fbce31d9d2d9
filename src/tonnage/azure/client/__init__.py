"""The connection to Azure: credentials, the SDKs' clients, and their errors."""
