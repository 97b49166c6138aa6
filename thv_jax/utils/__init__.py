"""Task-independent helpers: settings, threads, batching, noise and quantiles."""
