// A plate of steel and copper, clamped on the left, with a hole.
h = 0.035;
Point(1) = {0, 0, 0, h}; Point(2) = {1.3, 0, 0, h}; Point(3) = {2, 0, 0, h};
Point(4) = {2, 1, 0, h}; Point(5) = {1.3, 1, 0, h}; Point(6) = {0, 1, 0, h};
Line(1) = {1, 2}; Line(2) = {2, 3}; Line(3) = {3, 4}; Line(4) = {4, 5};
Line(5) = {5, 6}; Line(6) = {6, 1}; Line(7) = {2, 5};

Point(7) = {0.9, 0.58, 0, h}; Point(8) = {1.05, 0.58, 0, h}; Point(9) = {0.75, 0.58, 0, h};
Circle(8) = {8, 7, 9}; Circle(9) = {9, 7, 8};

Curve Loop(1) = {1, 7, 5, 6}; Curve Loop(2) = {8, 9}; Curve Loop(3) = {2, 3, 4, -7};
Plane Surface(1) = {1, 2};
Plane Surface(2) = {3};

Physical Surface("steel") = {1};
Physical Surface("copper") = {2};
Physical Curve("clamp") = {6};
Physical Curve("hole") = {8, 9};
