"""The accuracy and the results of training that the manual reports."""
