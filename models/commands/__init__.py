"""One public function for each model command. No command imports another."""
