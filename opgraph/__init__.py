"""What is computed: graphs, their readers, and the work and bytes of each op."""
