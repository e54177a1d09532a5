"""What runs on the device: draws, confidences, fill rules and the two decoding loops."""
