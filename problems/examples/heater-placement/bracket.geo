// A bracket of 0.2 m by 0.1 m with a slot, clamped at its left end.
SetFactory("OpenCASCADE");
Rectangle(1) = {0, 0, 0, 0.2, 0.1};
Rectangle(2) = {0.09, 0.04, 0, 0.02, 0.08, 0.009};
BooleanDifference(3) = {Surface{1}; Delete;}{Surface{2}; Delete;};
Physical Surface("bracket") = {3};
Physical Curve("clamp") = Curve In BoundingBox{-1e-3, -1e-3, -1e-3, 1e-3, 0.101, 1e-3};
Mesh.MeshSizeMax = 0.006;
