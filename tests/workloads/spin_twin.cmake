# Another image with spin's layout, so that mistaking one for the other gives a wrong name.
lrec_workload(spin_twin spin.c -Dspin_inner=twin_inner)
