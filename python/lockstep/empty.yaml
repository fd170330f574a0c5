{} # A run from Python gives its whole config as overrides of this file, which every host can read.
