"""The loaded model: buckets, slots, the memory plan and the cost ledger."""
