"""From files to records, and from records to training windows. Nothing here writes into a data set."""
