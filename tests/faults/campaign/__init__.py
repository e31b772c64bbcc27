"""A seeded fault campaign: real ticks work while they are killed, frozen and cut off, and a checker audits them."""
