"""`export`: a trained model in the formats that run without datatools."""
