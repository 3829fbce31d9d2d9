"""A real Kubernetes control plane on this machine, with emulated Azure, kubelets and disks around it."""
