"""Sources that come and go: from a long record of fixed sensors to a log of events. It works on arrays.

Preparing     record, background    readings on a regular clock; faulty sensors, and the drifting background
              site                  the places that can leak, and what the sensors read of each
Finding       evidence              the likelihood of a stretch of the record
              search                the events that explain it best
Judging       origin, event         each event's source; its rate and times; and how sure those are
              log                   the record episode by episode, and what a later run can keep
              totals                the masses, the fitted readings, and when each candidate was unseen
"""
