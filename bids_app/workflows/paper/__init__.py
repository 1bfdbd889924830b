"""`--toolchain paper`: FSL, ANTs, MRtrix and SPM, as Wen et al. 2018 ran them."""
