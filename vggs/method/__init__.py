"""The paper's equations as plain functions on tensors. They need nothing but torch."""
