"""Where observations come from: imported files, kubelet's directory, the API server and the driver proxy."""
