"""What the controller, HD-Glue, the drift monitor, active learning and federated trust achieve."""

from control_active import active
from control_cascade import ferplus, imagenet
from control_drift import drift
from control_federated import federated
from control_glue import hd_glue
from control_networks import live
from harness import main

if __name__ == "__main__":
    main(__doc__, ferplus, imagenet, live, hd_glue, drift, active, federated)
