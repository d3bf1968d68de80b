"""Where runs execute: the queues, the images that they use, and the stack on AWS."""
