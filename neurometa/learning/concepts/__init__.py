"""New concepts: noticing a class that the knowledge lacks, and learning its rules."""
