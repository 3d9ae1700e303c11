"""One public function for each data command. No command imports another."""
