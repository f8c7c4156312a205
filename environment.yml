# The compiled stack. Every other library is listed in pyproject.toml.
name: pdeopt
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - fenics-dolfinx=0.11
  - mpich=5
  - petsc=3.25.*=real*
  - petsc4py=3.25
  - mpi4py=4.1
  - python-gmsh=4.15
  - occt=*=novtk*  # Gmsh's CAD kernel without VTK and Qt
  - libblas=*=*openblas  # left free, the solver may pick a LAPACK that is ten times slower
